package models

// Catalogue is the tools that an MCP upstream last listed to a worker.
type Catalogue struct {
	Upstream string `gorm:"primaryKey"`
	// Config identifies the upstream's settings in the policy. The row counts only while they are in force.
	Config string
	// Tools is canonical JSON, and Digest its digest.
	Tools  []byte
	Digest string
	Seal   string
}
