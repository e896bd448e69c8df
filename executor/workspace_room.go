package executor

import (
	"context"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/twokey/twokey/policy/calls"
)

const (
	// diskReserve is what workspaces leave free on a disk, which may hold the database too. A small disk keeps a twentieth.
	diskReserve = 512 << 20
	// watchInterval is how often a running command's disk is looked at. Its workspace is measured as often,
	// unless that would take more than one part in measureFactor of the time.
	watchInterval = 100 * time.Millisecond
	measureFactor = 5
)

var errDiskFull = calls.Violationf("The disk is nearly full, so nothing more may be written. " +
	"Delete files that you no longer need, or ask the user to make room.")

func workspaceFull(workspace calls.Workspace, size int64) error {
	return calls.Violationf("The workspace is full: it may hold %d bytes, and has %d. Delete files that you no longer need.",
		workspace.Capacity(), size)
}

// diskLow reports whether a root's disk is down to its reserve. A root that is yet to be made is not.
func diskLow(roots []calls.Root) bool {
	return slices.ContainsFunc(roots, func(root calls.Root) bool {
		var disk syscall.Statfs_t
		if syscall.Statfs(root.Host, &disk) != nil {
			return false
		}
		block := uint64(disk.Bsize)
		return disk.Bavail*block < min(diskReserve, disk.Blocks*block/20)
	})
}

// roomToWrite refuses a write that the workspace has no room for. One that makes a file no larger always fits.
func (j jail) roomToWrite(call calls.File, before snapshot, unlock bool) error {
	growth := max(int64(len(call.Content)), leastSize)
	if before.info != nil {
		growth -= sizeOf(before.info)
	}
	root, _, _ := j.locate(call.Path)
	switch {
	case growth <= 0:
		return nil
	case diskLow([]calls.Root{root}):
		return errDiskFull
	case j.workspace.Private == "":
		return nil
	}
	found := scan{unlock: unlock}
	if err := found.run(j.roots); err != nil {
		return err
	}
	if found.size+growth > j.workspace.Capacity() {
		return workspaceFull(j.workspace, found.size)
	}
	return nil
}

// makesRoom reports whether a command can only remove files, and so may run in a full workspace.
func makesRoom(command calls.Command) bool {
	return command.Argv[0] == "rm" || command.Argv[0] == "rmdir"
}

// roomToRun refuses a command in a workspace of the given size that is full.
func roomToRun(command calls.Command, roots []calls.Root, size int64) error {
	switch {
	case makesRoom(command):
		return nil
	case diskLow(roots):
		return errDiskFull
	case command.Workspace.Private != "" && size > command.Workspace.Capacity():
		return workspaceFull(command.Workspace, size)
	}
	return nil
}

// watchRoom says in a clause why a running command must be ended, once it must. It returns "" when ctx ends.
// The workspace had sizeBefore when the command started.
func watchRoom(ctx context.Context, workspace calls.Workspace, roots []calls.Root, sizeBefore int64) string {
	most := workspace.Capacity()
	overfull := fmt.Sprintf("the workspace passed its limit of %d bytes", most)
	if workspace.Private == "" {
		overfull = fmt.Sprintf("it added more than %d bytes to the workspace", most)
		most += sizeBefore
	}
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	for measureAt := time.Now(); ; {
		select {
		case <-ctx.Done():
			return ""
		case <-ticker.C:
		}
		if diskLow(roots) {
			return "the disk was nearly full"
		}
		began := time.Now()
		if began.Before(measureAt) {
			continue
		}
		found := scan{stop: ctx.Done()}
		switch err := found.run(roots); {
		case ctx.Err() != nil:
			return ""
		case err != nil:
			return "its workspace could no longer be measured"
		case found.size > most:
			return overfull
		}
		measureAt = began.Add(measureFactor * time.Since(began))
	}
}
