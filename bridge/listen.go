package bridge

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"
)

const ownerOnly = 0o600

// Listen opens unix:///PATH, or http:// with a loopback address and a port. Calls carry cloud
// credentials in the clear, so it refuses everything else.
//
// A socket file is open to its owner alone. One that a dead server left behind is replaced.
func Listen(endpoint string) (net.Listener, error) {
	if path, ok := strings.CutPrefix(endpoint, "unix://"); ok && strings.HasPrefix(path, "/") {
		return listenOnFile(path)
	}
	address, err := loopbackAddress(endpoint)
	if err != nil {
		return nil, err
	}
	return net.Listen("tcp", address.String())
}

func loopbackAddress(endpoint string) (netip.AddrPort, error) {
	authority, isHTTP := strings.CutPrefix(strings.TrimSuffix(endpoint, "/"), "http://")
	if port, ok := strings.CutPrefix(authority, "localhost:"); ok {
		authority = "127.0.0.1:" + port
	}
	address, err := netip.ParseAddrPort(authority)
	if !isHTTP || err != nil {
		return address, fmt.Errorf("expected unix:///PATH or http://127.0.0.1:PORT, not %q", endpoint)
	}
	if !address.Addr().IsLoopback() {
		return address, fmt.Errorf("%s is not a loopback address", address.Addr())
	}
	return address, nil
}

func listenOnFile(path string) (net.Listener, error) {
	if err := removeStaleSocket(path); err != nil {
		return nil, fmt.Errorf("cannot listen on %s: %w", path, err)
	}
	// Linux creates the file with the socket's mode, so there it is never open to others.
	config := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) error {
		return socket.Control(func(fd uintptr) { _ = syscall.Fchmod(int(fd), ownerOnly) })
	}}
	listener, err := config.Listen(context.Background(), "unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, ownerOnly); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

func removeStaleSocket(path string) error {
	file, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case file.Mode().Type() != fs.ModeSocket:
		return errors.New("the file exists and is not a socket")
	}
	connection, err := net.Dial("unix", path)
	switch {
	case err == nil:
		return errors.Join(errors.New("another server listens there"), connection.Close())
	case errors.Is(err, syscall.ECONNREFUSED):
		return os.Remove(path)
	}
	return err
}
