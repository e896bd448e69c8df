package executor_test

import (
	"context"
	"os"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy/calls"
)

func TestFolderSwappedForALinkIsNeverFollowed(t *testing.T) {
	t.Parallel()
	j := newJailed(t)
	j.put("root/.env/a.txt", "secret")
	testenv.Must(t, os.Symlink(".env", j.host("root/link")))
	// An exchange leaves no moment at which docs is missing.
	ctx, stop := context.WithCancel(t.Context())
	var swapper sync.WaitGroup
	defer swapper.Wait()
	defer stop()
	swapper.Go(func() {
		for ctx.Err() == nil {
			if err := unix.Renameat2(unix.AT_FDCWD, j.host("root/docs"), unix.AT_FDCWD, j.host("root/link"), unix.RENAME_EXCHANGE); err != nil {
				t.Error(err)
				return
			}
		}
	})
	// Only a read that saw the folder and then opened the link has met the swap.
	met := 0
	testenv.Eventually(t, "reads meet the swap", func() bool {
		for range 2000 {
			result := j.run(j.call(calls.ReadFile, "/work/docs/a.txt", ""))
			testenv.Lacks(t, string(result.Output), "secret")
			if strings.Contains(result.Cause, "replaced while it was being opened") {
				met++
			}
		}
		return met >= 3 || t.Failed()
	})
}
