package auth

import "github.com/twokey/twokey/models"

// EndSessionsAndLinks is for a restored database, whose sessions may have ended since, and whose links may have been used.
func EndSessionsAndLinks(tx *models.Tx) error {
	return tx.Where("kind <> ?", models.CredentialToken).Delete(&models.Credential{}).Error
}
