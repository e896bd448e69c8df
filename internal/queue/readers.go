package queue

import (
	"maps"
	"slices"
	"sync"
	"time"
)

// Readers holds the ids of the people who have a card open, by its action's id.
type Readers map[string][]string

const (
	// readersRepeat is how often a process repeats its readers, and readersLife how long the others believe it.
	readersRepeat = 10 * time.Second
	readersLife   = 3 * readersRepeat
)

// readerBoard holds what the processes of a deployment have told each other about their readers.
type readerBoard struct {
	mu  sync.Mutex
	own toldReaders
	// unsent is true while own is still to be published.
	unsent bool
	// others is keyed by origin.
	others map[string]toldReaders
}

type toldReaders struct {
	readers Readers
	at      time.Time
}

// share takes this process's readers, and returns those of the others. due is true if there is something to publish.
func (b *readerBoard) share(own Readers, now time.Time) (others []Readers, due bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !maps.EqualFunc(own, b.own.readers, slices.Equal) || (len(own) > 0 && now.Sub(b.own.at) >= readersRepeat) {
		b.own, b.unsent = toldReaders{own, now}, true
	}
	b.forgetSilent(now)
	for _, told := range b.others {
		others = append(others, told.readers)
	}
	return others, b.unsent
}

// takeUnsent returns nil if the others know this process's readers.
func (b *readerBoard) takeUnsent() *Readers {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.unsent {
		return nil
	}
	b.unsent = false
	return new(b.own.readers)
}

func (b *readerBoard) hear(origin string, readers Readers, now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.others == nil {
		b.others = map[string]toldReaders{}
	}
	b.others[origin] = toldReaders{readers, now}
	b.forgetSilent(now)
}

func (b *readerBoard) forgetSilent(now time.Time) {
	maps.DeleteFunc(b.others, func(_ string, told toldReaders) bool { return now.Sub(told.at) >= readersLife })
}

func (q *local) ShareReaders(Readers) []Readers { return nil }

func (q *distributed) ShareReaders(own Readers) []Readers {
	others, due := q.readers.share(own, time.Now())
	if due {
		offer(q.unsent, struct{}{})
	}
	return others
}
