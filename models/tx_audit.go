package models

// InsertEvent queues an event, and its payload unless that is nil. The purpose starts the text of an error.
func (tx *Tx) InsertEvent(purpose string, event Event, payload *Payload) {
	tx.pipeline.queue(statement{
		sql: "INSERT INTO events (action_id, body, seal) VALUES (?, ?, ?)", args: []any{event.ActionID, event.Body, event.Seal}, purpose: purpose,
	})
	if payload != nil {
		tx.pipeline.queue(statement{
			sql:  "INSERT INTO payloads (event_id, salt, body) VALUES (" + tx.pipeline.dialect.lastID() + ", ?, ?)",
			args: []any{payload.Salt, payload.Body}, purpose: purpose,
		})
	}
}

// PlaceEvents gives events their positions, counting up from the first, and stores the hashes that this adds to the tree.
func (tx *Tx) PlaceEvents(ids []int64, first int64, hashes []TreeHash) {
	tx.pipeline.dialect.placeEvents(tx, ids, first, hashes)
}

func (sqliteDialect) lastID() string   { return "last_insert_rowid()" }
func (postgresDialect) lastID() string { return "lastval()" }

func (sqliteDialect) placeEvents(tx *Tx, ids []int64, first int64, hashes []TreeHash) {
	for i, id := range ids {
		tx.Queue("UPDATE events SET position = ? WHERE id = ?", first+int64(i), id)
	}
	Insert(tx, "", hashes...)
}

func (postgresDialect) placeEvents(tx *Tx, ids []int64, first int64, hashes []TreeHash) {
	indexes, values := make([]int64, len(hashes)), make([][]byte, len(hashes))
	for i, hash := range hashes {
		indexes[i], values[i] = hash.StoredIndex, hash.Hash
	}
	tx.Queue("UPDATE events SET position = ?::bigint + array_position(?::bigint[], id) - 1 WHERE id = ANY(?::bigint[])", first, ids, ids)
	tx.Queue("INSERT INTO tree_hashes (stored_index, hash) SELECT * FROM unnest(?::bigint[], ?::bytea[])", indexes, values)
}
