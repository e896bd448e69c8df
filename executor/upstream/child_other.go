//go:build !linux

package upstream

import "syscall"

func childAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
