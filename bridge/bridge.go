// Package bridge serves a Go driver of Gardener's machine-controller-manager over the remote
// driver protocol, so that machine-controller can use it unchanged.
package bridge

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
)

const (
	endpointVariable = "MCM_PROVIDER_ENDPOINT"
	// The controller kills its provider one second after it has asked it to stop.
	timeToFinish  = 500 * time.Millisecond
	headerTimeout = 10 * time.Second
)

// Main is the whole of a provider's main function. It serves d at the URL in
// MCM_PROVIDER_ENDPOINT until SIGTERM or SIGINT, and exits with status 1 if it cannot.
func Main(d driver.Driver) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	listener, err := Listen(os.Getenv(endpointVariable))
	if err != nil {
		err = fmt.Errorf("%s: %w", endpointVariable, err)
	} else {
		err = Serve(ctx, listener, d)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

// Serve answers calls with d until ctx ends. It then closes the listener, gives the calls in
// progress a moment to finish, and cancels the rest.
func Serve(ctx context.Context, listener net.Listener, d driver.Driver) error {
	server := &http.Server{Handler: newHandler(d), ReadHeaderTimeout: headerTimeout}
	ended := make(chan error, 1)
	go func() { ended <- server.Serve(listener) }()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.Background(), timeToFinish)
	defer cancel()
	err := server.Shutdown(grace)
	if errors.Is(err, context.DeadlineExceeded) {
		err = server.Close()
	}
	<-ended
	return err
}
