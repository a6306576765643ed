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
	// For each machine with a call in progress, a channel that is closed at its end.
	busy sync.Map
}

func newHandler(d driver.Driver) http.Handler {
	h, routes := &handler{driver: d}, http.NewServeMux()
	// Drivers report to the default registry. The controller picks the families that it wants.
	routes.Handle("GET /metrics", promhttp.Handler())
	routes.HandleFunc("POST /v1/{call}", func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, maxBodyBytes)
		answer := h.answer(r)
		w.Header().Set("Content-Type", "application/json")
		if answer.Code != "" {
			w.WriteHeader(http.StatusInternalServerError)
		}
		// This fails only if the caller has gone.
		_ = json.NewEncoder(w).Encode(answer)
	})
	return routes
}

func (h *handler) answer(r *http.Request) reply {
	name := r.PathValue("call")
	call, known := calls[name]
	if !known {
		return failure(codes.Unimplemented, "no such call")
	}
	body, timeout, err := read(r, call)
	if err != nil {
		return failure(codes.InvalidArgument, "unreadable request: "+err.Error())
	}
	ctx, cancel := context.WithTimeout(r.Context(), timeout)
	defer cancel()
	// A driver may ignore its context, and must not hold up the answer then.
	done := make(chan reply, 1)
	go func() { done <- h.invoke(ctx, name, call, body) }()
	select {
	case answer := <-done:
		return answer
	case <-ctx.Done():
		return reply{}.with(ctx.Err())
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
	if call.needsMachine {
		release, err := h.reserve(ctx, body.Machine.Namespace+"/"+body.Machine.Name)
		if err != nil {
			return answer.with(err)
		}
		defer release()
	}
	answer, err := call.invoke(ctx, h.driver, body)
	return answer.with(err)
}

// reserve waits for a call that has outlived its deadline. Drivers count on one call per machine
// at a time: a creation that overlaps another makes a second VM.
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
