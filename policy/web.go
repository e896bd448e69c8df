package policy

// Fetch is a call of http_get.
type Fetch struct {
	URL string `json:"url"`
}

// loadWeb reads the `web` section.
func loadWeb(field) []builtin { return nil }
