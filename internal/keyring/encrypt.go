package keyring

import (
	"crypto/aes"
	"crypto/cipher"
)

// Encrypt hides and seals a value, with AES-256-GCM.
func (k *Keyring) Encrypt(purpose Purpose, plain []byte) ([]byte, error) {
	box, err := k.box(purpose)
	if err != nil {
		return nil, err
	}
	return box.Seal(nil, nil, plain, nil), nil
}

// Decrypt fails for a value that was changed, or encrypted under another secret or purpose.
func (k *Keyring) Decrypt(purpose Purpose, encrypted []byte) ([]byte, error) {
	box, err := k.box(purpose)
	if err != nil {
		return nil, err
	}
	return box.Open(nil, nil, encrypted, nil)
}

func (k *Keyring) box(purpose Purpose) (cipher.AEAD, error) {
	block, err := aes.NewCipher(k.Key(purpose))
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}
