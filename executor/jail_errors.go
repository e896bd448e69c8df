package executor

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/policy/calls"
)

func notAFile(path string) error {
	return calls.Violationf("%s is a folder, and this tool takes only files. Use list_directory to see what it holds.", path)
}

// explain turns an error of the jail's into one that an agent may read.
func explain(path string, err error) error {
	if _, refused := errors.AsType[*calls.Refusal](err); refused || err == nil {
		return err
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return calls.Refusef(api.CodeTargetNotFound, "%s does not exist. Use list_directory to see what does.", path)
	case errors.Is(err, errReplaced):
		return fmt.Errorf("%s could not be used: %w", path, errReplaced)
	}
	return withoutPath(path+" could not be used", err)
}

// withoutPath keeps only the error's number, since the text of an os error holds a path of the host.
func withoutPath(what string, err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return fmt.Errorf("%s: %w", what, errno)
	}
	return errors.New(what)
}
