package bridge

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"math"
	"net/http"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/status"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

const (
	maxBodyBytes         = 16 << 20
	timeoutWithoutHeader = 10 * time.Minute
)

type handler struct {
	driver driver.Driver
	// The parent of every call's context. It ends when the server stops.
	serving context.Context
	metrics http.Handler
	// For each machine with a call in progress, a channel that is closed at its end.
	busy sync.Map
	// How long a deletion may wait for an earlier call, and still be carried out.
	deletionWait time.Duration
}

func newHandler(serving context.Context, d driver.Driver) *handler {
	// Drivers report to the default registry. The controller picks the families that it wants.
	return &handler{driver: d, serving: serving, metrics: promhttp.Handler(), deletionWait: 2 * time.Second}
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	name, isCall := strings.CutPrefix(r.URL.Path, "/v1/")
	switch {
	case r.Method == http.MethodGet && r.URL.Path == "/metrics":
		h.metrics.ServeHTTP(w, r)
	case r.Method == http.MethodPost && isCall:
		r.Body = http.MaxBytesReader(w, r.Body, maxBodyBytes)
		answer := h.answer(name, r)
		w.Header().Set("Content-Type", "application/json")
		if answer.Code != "" {
			w.WriteHeader(http.StatusInternalServerError)
		}
		// This fails only if the caller has gone.
		_ = json.NewEncoder(w).Encode(answer)
	default:
		http.NotFound(w, r)
	}
}

func (h *handler) answer(name string, r *http.Request) reply {
	call, known := calls[name]
	if !known {
		return failure(codes.Unimplemented, "no such call")
	}
	body, timeout, err := read(r, call)
	if err != nil {
		return failure(codes.InvalidArgument, "unreadable request: "+err.Error())
	}
	begun := time.Now()
	deadline := begun.Add(timeout)
	waiting, cancel := context.WithDeadline(r.Context(), deadline)
	defer cancel()
	release := func() {}
	if call.needsMachine {
		if release, err = h.reserve(waiting, body.Machine.Namespace+"/"+body.Machine.Name); err != nil {
			return reply{}.with(err)
		}
	}
	// The controller decides on a deletion just before it asks, and its reasons may no longer hold.
	if name == "DeleteMachine" && time.Since(begun) > h.deletionWait {
		release()
		return failure(codes.Aborted, "an earlier call for this machine was still running; ask again")
	}
	done := make(chan reply, 1)
	go func() {
		defer release()
		// A call that has begun outlives a hang-up: cut short, it could leave half a VM.
		ctx, cancel := context.WithDeadline(h.serving, deadline)
		defer cancel()
		done <- h.invoke(ctx, name, call, body)
	}()
	// A driver may ignore its context, and must not hold up the answer then.
	select {
	case answer := <-done:
		return answer
	case <-waiting.Done():
		return reply{}.with(waiting.Err())
	}
}

// waitForCalls returns when the calls for machines have ended, also those whose caller has gone,
// or when ctx ends.
func (h *handler) waitForCalls(ctx context.Context) {
	for _, ended := range h.busy.Range {
		select {
		case <-ended.(chan struct{}):
		case <-ctx.Done():
		}
	}
}

func read(r *http.Request, call call) (body request, timeout time.Duration, err error) {
	timeout = timeoutWithoutHeader
	if header := r.Header.Get("Mcm-Timeout-Ms"); header != "" {
		millis, err := strconv.ParseUint(header, 10, 64)
		if err != nil {
			return body, 0, errors.New("Mcm-Timeout-Ms is not a whole number of milliseconds")
		}
		timeout = time.Duration(min(millis, uint64(math.MaxInt64/time.Millisecond))) * time.Millisecond
	}
	bytes, err := io.ReadAll(r.Body)
	switch {
	case err != nil:
	case json.Unmarshal(bytes, &body) != nil:
		// The decoder's own error may quote a secret.
		err = errors.New("the body is not the JSON form of this call")
	case call.needsMachine && body.Machine == nil:
		err = errors.New("machine is missing")
	case call.needsClass && (body.MachineClass == nil || body.Secret == nil):
		err = errors.New("machineClass or secret is missing")
	}
	return body, timeout, err
}

func (h *handler) invoke(ctx context.Context, name string, call call, body request) (answer reply) {
	defer func() {
		// The panic's value may quote the request, so only its type and place are logged.
		if cause := recover(); cause != nil {
			log.Printf("a %T ended %s:\n%s", cause, name, debug.Stack())
			answer = failure(codes.Internal, "the driver panicked in "+name)
		}
	}()
	answer, err := call.invoke(ctx, h.driver, body)
	return answer.with(err)
}

// reserve waits for a call that has outlived its deadline or its caller. Drivers count on one call
// per machine at a time: a creation that overlaps another makes a second VM.
func (h *handler) reserve(ctx context.Context, machine string) (release func(), err error) {
	mine := make(chan struct{})
	for ctx.Err() == nil {
		earlier, isBusy := h.busy.LoadOrStore(machine, mine)
		if !isBusy {
			return func() { h.busy.Delete(machine); close(mine) }, nil
		}
		select {
		case <-earlier.(chan struct{}):
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

func failure(code codes.Code, message string) reply {
	return reply{Code: code.String(), Message: message}
}

// with adds the code and message of err, if there is one.
func (r reply) with(err error) reply {
	if err == nil {
		return r
	}
	code, message := codes.Unknown, err.Error()
	var wrapped *status.Status
	if coded, ok := err.(*status.Status); ok {
		code, message = coded.Code(), coded.Message()
	} else if errors.As(err, &wrapped) {
		code = wrapped.Code()
	} else if errors.Is(err, context.DeadlineExceeded) {
		code = codes.DeadlineExceeded
	} else if errors.Is(err, context.Canceled) {
		code = codes.Canceled
	} else if spelt, ok := status.FromError(err); ok {
		// Some drivers pass an error on as text, in which Gardener's controller finds the code.
		code = spelt.Code()
	}
	if code == codes.OK {
		code = codes.Unknown
	}
	r.Code, r.Message = code.String(), message
	return r
}
