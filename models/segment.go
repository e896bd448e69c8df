package models

import "github.com/twokey/twokey/api"

// Segment is the actions from one id up to another. Together, the segments cover every possible id once.
type Segment struct {
	FirstID string `gorm:"primaryKey"`
	EndID   string
	// Size is how many actions it had when it was built.
	Size int
	// Stale is true while what was derived from its actions is missing or out of date.
	Stale   bool
	BuiltAt Instant
	// FirstAt and LastAt bound the times at which its actions were submitted, voted on, decided and finished.
	FirstAt, LastAt Instant
}

// SumShift is how many bits of an amount go into the Low of a total, and not into its High. It is a stored format.
const SumShift = 24

// SegmentTotal adds up those of a segment's actions that are alike.
type SegmentTotal struct {
	Segment     string
	Currency    string
	Status      api.Status
	Tool, Agent string
	Count       int
	// High and Low are the sums of the amounts' high and low bits, since SQLite fails on a sum past 64.
	High, Low               int64
	LeastAmount, MostAmount int64
}

// SegmentColumn holds one property of every action of a segment.
type SegmentColumn struct {
	Segment, Name string
	Data          []byte
}

// SegmentName says that a segment has an action which an audience may see, with a tool, an agent or a voter.
type SegmentName struct {
	Segment, Audience string
	Field, Name       string
}

// SegmentSieve is one part of the Bloom filter that tells what a segment cannot hold. It is named after its table.
type SegmentSieve struct {
	Segment string
	Part    int
	Bits    []byte
}

// SegmentCursor is the position in the audit log before which every event has marked its segment stale.
type SegmentCursor struct {
	Singleton int `gorm:"primaryKey;autoIncrement:false"`
	Position  int64
}

// SegmentsLock is taken, after every other lock, by whoever changes a segment.
const SegmentsLock = "segments"
