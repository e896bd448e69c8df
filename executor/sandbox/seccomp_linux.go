package sandbox

import (
	"encoding/binary"
	"os"
	"slices"
	"sync"

	seccomp "github.com/elastic/go-seccomp-bpf"
	"github.com/elastic/go-seccomp-bpf/arch"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

var deniedCalls = []string{
	// A Unix socket in a mounted folder leads out of any network namespace, and io_uring can open one unfiltered.
	"socket", "io_uring_setup", "io_uring_enter", "io_uring_register",
	// Memory that no limit would count.
	"memfd_create", "memfd_secret", "shmget", "msgget", "semget",
	// Other processes.
	"ptrace", "process_vm_readv", "process_vm_writev", "pidfd_getfd",
	// Namespaces and mounts.
	"unshare", "setns", "mount", "umount2", "pivot_root", "chroot", "open_tree", "move_mount",
	"fsopen", "fsconfig", "fsmount", "fspick", "mount_setattr", "open_by_handle_at",
	// Parts of the kernel that no namespace divides, or that ordinary programs have no use for.
	"add_key", "request_key", "keyctl", "bpf", "perf_event_open", "userfaultfd", "syslog", "acct", "quotactl",
	"init_module", "finit_module", "delete_module", "kexec_load", "kexec_file_load", "reboot", "swapon", "swapoff",
}

var filter = sync.OnceValues(func() ([]bpf.RawInstruction, error) {
	native, err := arch.GetInfo("")
	if err != nil {
		return nil, err
	}
	rules := seccomp.Policy{DefaultAction: seccomp.ActionAllow, Syscalls: []seccomp.SyscallGroup{{
		Action: seccomp.ActionErrno,
		Names: slices.DeleteFunc(slices.Clone(deniedCalls), func(name string) bool {
			_, exists := native.SyscallNames[name]
			return !exists
		}),
		// A pair of streams is only a pipe, but a datagram socket can send to any address.
		NamesWithCondtions: []seccomp.NameWithConditions{{
			Name: "socketpair", Conditions: []seccomp.Condition{{Argument: 1, Operation: seccomp.BitsSet, Value: unix.SOCK_DGRAM}},
		}},
	}, {
		// It can take a whole disk between two looks at the workspace. Told this, programs write the bytes instead.
		Action: seccomp.ActionErrno | seccomp.Action(unix.EOPNOTSUPP), Names: []string{"fallocate"},
	}}}
	program, err := rules.Assemble()
	if err != nil {
		return nil, err
	}
	// The library gives the calls of another architecture, such as 32-bit x86, the default action.
	const archOffset = 4
	return bpf.Assemble(append([]bpf.Instruction{
		bpf.LoadAbsolute{Off: archOffset, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: uint32(native.ID), SkipTrue: 1},
		bpf.RetConstant{Val: uint32(seccomp.ActionKillProcess)},
	}, program...))
})

// filterFile returns the filter as bubblewrap reads it. It is far smaller than a pipe's buffer.
func filterFile() (*os.File, error) {
	program, err := filter()
	if err != nil {
		return nil, err
	}
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer release(writer)
	if err := binary.Write(writer, binary.NativeEndian, program); err != nil {
		release(reader)
		return nil, err
	}
	return reader, nil
}
