package handlers

import "sync"

// maxMemo bounds what pages can make a memo keep by changing their address.
const maxMemo = 5000

// memo works each value out once, for all who ask at a time or later. It keeps no failure.
type memo[Key comparable, Value any] struct {
	mu     sync.Mutex
	values map[Key]func() (Value, error)
}

func (m *memo[Key, Value]) get(key Key, work func() (Value, error)) (Value, error) {
	m.mu.Lock()
	once := m.values[key]
	if once == nil {
		if m.values == nil || len(m.values) >= maxMemo {
			m.values = map[Key]func() (Value, error){}
		}
		once = sync.OnceValues(work)
		m.values[key] = once
	}
	m.mu.Unlock()

	value, err := once()
	if err != nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.values, key)
	}
	return value, err
}
