// Package static holds the console's style sheets, scripts and icon, embedded in the binary.
package static

import (
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"io/fs"
	"net/http"
	"sync"
)

//go:embed assets
var assets embed.FS

// version changes with any asset. It is in the path, so that modules which import each other share it.
var version = sync.OnceValue(func() string {
	hash := sha256.New()
	names, _ := fs.Glob(assets, "assets/*") // Neither call can fail on embedded files.
	for _, name := range names {
		content, _ := assets.ReadFile(name)
		hash.Write(content)
	}
	return hex.EncodeToString(hash.Sum(nil)[:6])
})

// URL returns the path of an asset.
func URL(name string) string { return "/static/" + version() + "/" + name }

// Serve sends an asset. During a rolling upgrade a page may ask for another version, which gets this one uncached.
func Serve(w http.ResponseWriter, r *http.Request, wanted, name string) {
	if wanted == version() {
		w.Header().Set("Cache-Control", "public, max-age=31536000, immutable")
	}
	http.ServeFileFS(w, r, assets, "assets/"+name)
}
