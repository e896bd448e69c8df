package models

// Event is one entry of the audit log. Triggers refuse every change but the setting of its position.
type Event struct {
	ID       int64
	ActionID string
	Body     []byte
	// Seal shows that Twokey wrote the body, also before the event has a position.
	Seal     string
	Position *int64
}

// Payload holds the users' data that an event names by keyed digest. Deleting
// it deletes the key too, so the digest that remains gives nothing away.
type Payload struct {
	EventID int64 `gorm:"primaryKey;autoIncrement:false"`
	Salt    string
	Body    []byte
}

// TreeHash is one stored hash of the log's Merkle tree.
type TreeHash struct {
	StoredIndex int64 `gorm:"primaryKey;autoIncrement:false"`
	Hash        []byte
}

// Checkpoint is a signed note of the tree's size and root.
type Checkpoint struct {
	Size     int64 `gorm:"primaryKey;autoIncrement:false"`
	Note     string
	SignedAt Instant
}
