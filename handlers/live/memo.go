package live

import "sync"

// maxMemo bounds what pages can make a memo keep by changing their address.
const maxMemo = 5000

// memo works each value out once, for all who ask at a time or later. It keeps no failure.
type memo[Key comparable, Value any] struct {
	mu      sync.Mutex
	entries map[Key]*memoEntry[Value]
}

type memoEntry[Value any] struct {
	mu    sync.Mutex
	value Value
	known bool
}

func (m *memo[Key, Value]) get(key Key, work func() (Value, error)) (_ Value, err error) {
	entry := m.entry(key)
	entry.mu.Lock()
	defer entry.mu.Unlock()
	if !entry.known {
		entry.value, err = work()
		entry.known = err == nil
	}
	return entry.value, err
}

func (m *memo[Key, Value]) entry(key Key) *memoEntry[Value] {
	m.mu.Lock()
	defer m.mu.Unlock()
	entry := m.entries[key]
	if entry == nil {
		if m.entries == nil || len(m.entries) >= maxMemo {
			m.entries = map[Key]*memoEntry[Value]{}
		}
		entry = &memoEntry[Value]{}
		m.entries[key] = entry
	}
	return entry
}
