package queue

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twokey/twokey/internal/testenv"
)

func TestJobsAndWakeUpsGoOverTLS(t *testing.T) {
	t.Parallel()
	pair, stranger := testenv.NewKeyPair(t, t.TempDir()), testenv.NewKeyPair(t, t.TempDir())
	url := testenv.RedisTLS(t, pair).URL
	var server, worker Queue
	for _, q := range []*Queue{&server, &worker} {
		var err error
		*q, err = NewRedis(t.Context(), Redis{URL: url, CAFile: pair.CertFile}, "test", testenv.Logger(t))
		testenv.Must(t, err)
		t.Cleanup(func() { testenv.Must(t, (*q).Close()) })
	}
	enqueueUntilDelivered(t, server, consume(t, worker), "act_1")
	announceUntilHeard(t, worker, server, "act_1")

	for redis, cause := range map[Redis]string{
		{url, ""}:                       "certificate",
		{url, stranger.CertFile}:        "unknown authority",
		{url, pair.KeyFile}:             "holds no PEM certificate",
		{url, pair.CertFile + ".moved"}: "no such file",
		{strings.Replace(url, "rediss", "redis", 1), pair.CertFile}: "nothing would be encrypted",
	} {
		testenv.Contains(t, fmt.Sprint(redis.Ping(t.Context())), cause)
	}
}
