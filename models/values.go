package models

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"gorm.io/gorm/schema"

	"github.com/twokey/twokey/internal/canon"
)

// Instant is a time in microseconds since the Unix epoch. Zero means "not set".
// As an integer it survives both databases unrounded, which seals depend on.
type Instant int64

// InstantOf converts a time.
func InstantOf(t time.Time) Instant { return Instant(t.UnixMicro()) }

// Add returns the instant that comes d later.
func (i Instant) Add(d time.Duration) Instant { return i + Instant(d.Microseconds()) }

// Sub returns how long after earlier the instant is.
func (i Instant) Sub(earlier Instant) time.Duration {
	return time.Duration(i-earlier) * time.Microsecond
}

// Time returns the instant in UTC.
func (i Instant) Time() time.Time { return time.UnixMicro(int64(i)).UTC() }

// TimeOrNil returns nil for an instant that is not set.
func (i Instant) TimeOrNil() *time.Time {
	if i == 0 {
		return nil
	}
	return new(i.Time())
}

// NewID returns an unguessable id that sorts by the given time.
func NewID(prefix string, now Instant) string {
	var random [8]byte
	rand.Read(random[:])
	return IDOf(prefix, now, binary.BigEndian.Uint64(random[:]))
}

// IDOf is NewID with a given random part.
func IDOf(prefix string, now Instant, random uint64) string {
	return fmt.Sprintf("%s%016x", FirstID(prefix, now), random)
}

// FirstID returns a bound that sorts before every id made at or after the given time.
func FirstID(prefix string, at Instant) string {
	return fmt.Sprintf("%s_%014x", prefix, int64(max(at, 0)))
}

// InstantOfID returns the time by which an id or a bound sorts, or zero for any other text.
func InstantOfID(id string) Instant {
	_, digits, _ := strings.Cut(id, "_")
	at, _ := strconv.ParseInt(digits[:min(len(digits), 14)], 16, 64)
	return Instant(at)
}

// Storable replaces what a text column cannot hold: NUL and invalid UTF-8.
func Storable(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\u2400")
}

func init() { schema.RegisterSerializer("canon", canonSerializer{}) }

// canonSerializer keeps a field as canonical JSON in a text column. gorm's own
// JSON serializer would re-escape embedded documents, and so change their digests.
type canonSerializer struct{}

func (canonSerializer) Value(_ context.Context, _ *schema.Field, _ reflect.Value, value any) (any, error) {
	return string(canon.Marshal(value)), nil
}

func (canonSerializer) Scan(ctx context.Context, field *schema.Field, row reflect.Value, stored any) error {
	if stored == nil {
		return nil
	}
	value := reflect.New(field.FieldType)
	if err := json.Unmarshal(fmt.Appendf(nil, "%s", stored), value.Interface()); err != nil {
		return fmt.Errorf("read column %s: %w", field.DBName, err)
	}
	field.ReflectValueOf(ctx, row).Set(value.Elem())
	return nil
}
