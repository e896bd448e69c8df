package models

// Deployment is the one row that ties a database to its secret.
type Deployment struct {
	Singleton   int `gorm:"primaryKey;autoIncrement:false"`
	ID          string
	SecretCheck string
}

// TableName tells gorm not to pluralize.
func (Deployment) TableName() string { return "deployment" }

// Policy is one version of the policy file. Every version is kept.
type Policy struct {
	Version string `gorm:"primaryKey"`
	Source  []byte
}

// Publication puts a policy in force. The one with the highest number counts.
type Publication struct {
	Number      int64 `gorm:"primaryKey;autoIncrement:false"`
	Version     string
	PublishedAt Instant
	Seal        string
}
