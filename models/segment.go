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
}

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

// SegmentReview holds what insights need of a segment besides its totals.
type SegmentReview struct {
	Segment string
	Figures []byte
}

// SegmentVote holds what insights need of the votes on a segment's actions.
type SegmentVote struct {
	Segment    string
	LastCastAt Instant
	Votes      []byte
}

// SegmentSieve is one part of the filter that tells what a segment cannot hold.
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
