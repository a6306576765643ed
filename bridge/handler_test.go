package bridge

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/status"

	"machine-controller-manager/bridge/internal/fake"
)

// creator is a driver that can only create.
type creator struct {
	driver.Driver
	create func(context.Context) error
}

func (c creator) CreateMachine(ctx context.Context, _ *driver.CreateMachineRequest) (*driver.CreateMachineResponse, error) {
	return nil, c.create(ctx)
}

func bodyWithSize(size string) string {
	return `{"machine": {"metadata": {"name": "a"}}, "secret": {"data": {"userData": "aGk="}},
		"machineClass": {"providerSpec": {"size": "` + size + `"}}}`
}

func post(t *testing.T, h http.Handler, call, timeout, body string) (answer reply, text string) {
	t.Helper()
	request, recorder := httptest.NewRequest("POST", "/v1/"+call, strings.NewReader(body)), httptest.NewRecorder()
	request.Header.Set("Mcm-Timeout-Ms", timeout)
	h.ServeHTTP(recorder, request)
	if err := json.Unmarshal(recorder.Body.Bytes(), &answer); err != nil {
		t.Fatal(err)
	}
	if (recorder.Code == http.StatusOK) != (answer.Code == "") {
		t.Errorf("status %d came with %s", recorder.Code, recorder.Body)
	}
	return answer, strings.TrimSpace(recorder.Body.String())
}

func TestResultsAndPartialResultsCross(t *testing.T) {
	h, small, vm := newHandler(t.Context(), fake.NewDriver()), bodyWithSize("small"), `"providerID":"fake:///a","nodeName":"a"`
	for _, step := range [][3]string{
		{"CreateMachine", bodyWithSize("cursed"), `{"code":"Internal","message":"the driver panicked in CreateMachine"}`},
		{"CreateMachine", bodyWithSize("sold-out"), `{"code":"ResourceExhausted","message":"sold out","lastKnownState":"disk made"}`},
		{"CreateMachine", bodyWithSize("half-made"), `{"code":"Unavailable","message":"no address","providerID":"fake:///a"}`},
		{"CreateMachine", small, `{` + vm + `}`},
		{"GetMachineStatus", small, `{"code":"Uninitialized","message":"not initialised",` + vm + `}`},
		{"InitializeMachine", small, `{` + vm + `,"addresses":[{"type":"InternalIP","address":"192.0.2.1"}]}`},
		{"ListMachines", small, `{"machineList":{"fake:///a":"a"}}`},
		{"GetVolumeIDs", `{"pvSpecs": [{}, {"csi": {"volumeHandle": "v"}}]}`, `{"volumeIDs":["v"]}`},
		{"DeleteMachine", small, `{"lastKnownState":"deleted"}`},
		{"GetMachineStatus", small, `{"code":"NotFound","message":"no such VM"}`},
		{"ResizeMachine", small, `{"code":"Unimplemented","message":"no such call"}`},
	} {
		if _, got := post(t, h, step[0], "", step[1]); got != step[2] {
			t.Errorf("%s: got %s, want %s", step[0], got, step[2])
		}
	}
	scrape := httptest.NewRecorder()
	h.ServeHTTP(scrape, httptest.NewRequest("GET", "/metrics", nil))
	if want := `mcm_cloud_api_requests_total{provider="fake",service="vms"}`; !strings.Contains(scrape.Body.String(), want) {
		t.Errorf("%s is not in %s", want, scrape.Body)
	}
}

func TestErrorsKeepTheirCodes(t *testing.T) {
	absent := status.Error(codes.NotFound, "gone")
	cases := map[error]codes.Code{
		fmt.Errorf("in [zone]: %w", absent):              codes.NotFound,
		errors.New(absent.Error()):                       codes.NotFound,
		errors.New("plain"):                              codes.Unknown,
		errors.New("[two] [brackets]"):                   codes.Unknown,
		status.Error(codes.OK, "an error all the same"):  codes.Unknown,
		fmt.Errorf("slow: %w", context.DeadlineExceeded): codes.DeadlineExceeded,
	}
	for code := codes.Canceled; code <= codes.Uninitialized; code++ {
		cases[status.Error(code, "unbalanced ] [")] = code
	}
	for err, want := range cases {
		h := newHandler(t.Context(), creator{create: func(context.Context) error { return err }})
		if got, _ := post(t, h, "CreateMachine", "", bodyWithSize("")); got.Code != want.String() || got.Message == "" {
			t.Errorf("%v: got %+v, want %s", err, got, want)
		}
	}
}

func TestBadRequestsAreRefusedWithoutQuoting(t *testing.T) {
	for _, bad := range [][3]string{
		{"soon", bodyWithSize(""), "Mcm-Timeout-Ms"},
		{"", `{"secret": {"data": {"key": "hunter2!"}}}`, "JSON form"},
		{"", `{}`, "machine is missing"},
		{"", `{"machine": {}}`, "secret is missing"},
		{"", strings.Repeat(" ", maxBodyBytes+1), "too large"},
	} {
		got, text := post(t, newHandler(t.Context(), nil), "CreateMachine", bad[0], bad[1])
		if got.Code != "InvalidArgument" || !strings.Contains(text, bad[2]) || strings.Contains(text, "hunter2") {
			t.Errorf("got %s, want %s", text, bad[2])
		}
	}
}

func TestTheDriverGetsTheDeadline(t *testing.T) {
	var left time.Duration
	h := newHandler(t.Context(), creator{create: func(ctx context.Context) error {
		deadline, _ := ctx.Deadline()
		left = time.Until(deadline)
		return nil
	}})
	if post(t, h, "CreateMachine", "7200000", bodyWithSize("")); left > 2*time.Hour || left < time.Hour {
		t.Errorf("%s are left of two hours", left)
	}
	if post(t, h, "CreateMachine", "18446744073709551615", bodyWithSize("")); left < 1000*time.Hour {
		t.Errorf("%s are left of the longest time", left)
	}
}

func TestACallPastItsDeadlineIsAnsweredAndNeverOverlapped(t *testing.T) {
	var begun atomic.Int32
	release := make(chan struct{})
	h := newHandler(t.Context(), creator{create: func(context.Context) error {
		begun.Add(1)
		<-release
		return nil
	}})
	timeOut := func() {
		if got, text := post(t, h, "CreateMachine", "50", bodyWithSize("")); got.Code != "DeadlineExceeded" {
			t.Fatal(text)
		}
	}
	for begun.Load() == 0 {
		timeOut()
	}
	timeOut()
	close(release)
	if _, text := post(t, h, "CreateMachine", "", bodyWithSize("")); text != "{}" || begun.Load() != 2 {
		t.Errorf("got %s after %d creations", text, begun.Load())
	}
}

func TestAHangUpEndsNoWorkAndStartsNoneThatWaited(t *testing.T) {
	var begun atomic.Int32
	first, hangUp := context.WithCancel(t.Context())
	proceed, ended := make(chan struct{}), make(chan error, 2)
	h := newHandler(t.Context(), creator{create: func(ctx context.Context) error {
		begun.Add(1)
		hangUp()
		<-proceed
		ended <- ctx.Err()
		return nil
	}})
	second, giveUp := context.WithCancel(t.Context())
	create := func(caller context.Context) {
		h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(caller, "POST", "/v1/CreateMachine", strings.NewReader(bodyWithSize(""))))
	}
	create(first)
	time.AfterFunc(20*time.Millisecond, giveUp)
	create(second)

	// The driver has no DeleteMachine, so a deletion that reached it would be Internal.
	h.deletionWait = 0
	time.AfterFunc(20*time.Millisecond, func() { close(proceed) })
	if got, text := post(t, h, "DeleteMachine", "", bodyWithSize("")); got.Code != "Aborted" {
		t.Error(text)
	}
	if cause := <-ended; cause != nil || begun.Load() != 1 {
		t.Errorf("%d creations began, and the first ended with %v", begun.Load(), cause)
	}
}

func TestAResponseNeedsNoAddresses(t *testing.T) {
	if got := addressesOf(struct{ ProviderID string }{"a"}); got != nil {
		t.Error(got)
	}
}
