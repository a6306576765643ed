// Package bridge serves a Go driver of Gardener's machine-controller-manager over the remote
// driver protocol, so that machine-controller can use it unchanged.
//
// `cargo xtask build-provider` compiles these files inside a provider's own module, which may have
// an old version of Gardener's library, a vendor folder and an old go line. So they import only what
// Gardener's controller imports too, and rely on no behaviour that the go line selects, such as
// ServeMux patterns.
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
	if err := Run(nil, d); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

// Run is like Main, but returns its error. It is called as Gardener's app.Run is, and
// `cargo xtask build-provider` puts it in that function's place. The first argument holds the
// options of Gardener's controller, which does not run, so it is ignored.
func Run(_ any, d driver.Driver) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	listener, err := Listen(os.Getenv(endpointVariable))
	if err != nil {
		return fmt.Errorf("%s: %w", endpointVariable, err)
	}
	return Serve(ctx, listener, d)
}

// Serve answers calls with d until ctx ends. It then closes the listener, gives the calls in
// progress a moment to finish, and cancels the rest.
func Serve(ctx context.Context, listener net.Listener, d driver.Driver) error {
	serving, cancelCalls := context.WithCancel(context.Background())
	defer cancelCalls()
	h := newHandler(serving, d)
	server := &http.Server{Handler: h, ReadHeaderTimeout: headerTimeout}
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
	h.waitForCalls(grace)
	return err
}
