package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// isolate keeps the peers off the network, since MPI and PyTorch listen on every address
// whatever they are told. If the host has more than loopback, it runs this program again
// in a network namespace of its own, and reports that the work is done.
func isolate(ctx context.Context) (done bool, err error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return false, err
	}
	if !slices.ContainsFunc(interfaces, func(i net.Interface) bool { return i.Flags&(net.FlagUp|net.FlagLoopback) == net.FlagUp }) {
		return false, raiseLoopback()
	}
	self, err := os.Executable()
	if err != nil {
		return false, err
	}
	again := exec.CommandContext(ctx, self, os.Args[1:]...)
	again.Stdout, again.Stderr = os.Stdout, os.Stderr
	again.Cancel = func() error { return again.Process.Signal(os.Interrupt) }
	again.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET}
	if os.Geteuid() != 0 {
		again.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
		again.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		again.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	if err := again.Start(); err != nil {
		return false, fmt.Errorf("the peers need a network namespace of their own: %w", err)
	}
	return true, again.Wait()
}

func raiseLoopback() error {
	if loopback, err := net.InterfaceByName("lo"); err != nil || loopback.Flags&net.FlagUp != 0 {
		return err
	}
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return errors.Join(unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request), unix.Close(socket))
}
