package models

// SentForm records that a console form was submitted, so that it is acted on once.
type SentForm struct {
	// ID is a MAC of what was submitted, under a key that only the form's own id gives.
	ID     string
	SentAt Instant
	// Done is false while the form is being acted on, and for good if its server stopped meanwhile.
	Done bool
	// Result is encrypted under another such key. It is nil until the form is done, and again soon after.
	Result []byte
}
