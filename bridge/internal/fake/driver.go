// Package fake is a driver for tests, written as Gardener's Go providers are.
package fake

import (
	"context"
	"encoding/json"
	"strings"
	"sync"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/status"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/metrics"
	corev1 "k8s.io/api/core/v1"
)

const idPrefix = "fake:///"

type cloud struct {
	// Whether the VM is initialised, by its machine's name.
	vms sync.Map
}

// NewDriver returns a driver without VMs. A providerSpec with the size "sold-out" fails a
// creation, "half-made" fails it after the VM exists, and "cursed" makes it panic.
func NewDriver() driver.Driver {
	return &cloud{}
}

func nameOf(machine *v1alpha1.Machine) string {
	if name, ok := strings.CutPrefix(machine.Spec.ProviderID, idPrefix); ok {
		return name
	}
	return machine.Name
}

func (c *cloud) CreateMachine(_ context.Context, r *driver.CreateMachineRequest) (*driver.CreateMachineResponse, error) {
	var spec struct{ Size string }
	if err := json.Unmarshal(r.MachineClass.ProviderSpec.Raw, &spec); err != nil {
		return nil, status.Error(codes.InvalidArgument, "providerSpec: "+err.Error())
	}
	if len(r.Secret.Data["userData"]) == 0 {
		return nil, status.Error(codes.InvalidArgument, "the secret has no userData")
	}
	metrics.APIRequestCount.WithLabelValues("fake", "vms").Inc()
	switch spec.Size {
	case "sold-out":
		metrics.DriverFailedAPIRequests.WithLabelValues(r.MachineClass.Provider, "create_machine", "8").Inc()
		return &driver.CreateMachineResponse{LastKnownState: "disk made"}, status.Error(codes.ResourceExhausted, "sold out")
	case "half-made":
		c.vms.LoadOrStore(r.Machine.Name, false)
		return &driver.CreateMachineResponse{ProviderID: idPrefix + r.Machine.Name}, status.Error(codes.Unavailable, "no address")
	case "cursed":
		panic("cursed")
	}
	metrics.APIRequestDuration.WithLabelValues("fake", "vms").Observe(0.25)
	metrics.DriverAPIRequestDuration.WithLabelValues(r.MachineClass.Provider, "create_machine").Observe(0.25)
	name := r.Machine.Name
	c.vms.LoadOrStore(name, false)
	return &driver.CreateMachineResponse{ProviderID: idPrefix + name, NodeName: name}, nil
}

func (c *cloud) InitializeMachine(_ context.Context, r *driver.InitializeMachineRequest) (*driver.InitializeMachineResponse, error) {
	name := nameOf(r.Machine)
	if _, exists := c.vms.Load(name); !exists {
		return nil, status.Error(codes.NotFound, "no such VM")
	}
	c.vms.Store(name, true)
	addresses := []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "192.0.2.1"}}
	return &driver.InitializeMachineResponse{ProviderID: idPrefix + name, NodeName: name, Addresses: addresses}, nil
}

func (c *cloud) GetMachineStatus(_ context.Context, r *driver.GetMachineStatusRequest) (*driver.GetMachineStatusResponse, error) {
	name := nameOf(r.Machine)
	initialized, exists := c.vms.Load(name)
	if !exists {
		return nil, status.Error(codes.NotFound, "no such VM")
	}
	vm := &driver.GetMachineStatusResponse{ProviderID: idPrefix + name, NodeName: name}
	if initialized == false {
		return vm, status.Error(codes.Uninitialized, "not initialised")
	}
	return vm, nil
}

func (c *cloud) DeleteMachine(_ context.Context, r *driver.DeleteMachineRequest) (*driver.DeleteMachineResponse, error) {
	c.vms.Delete(nameOf(r.Machine))
	metrics.APIRequestCount.WithLabelValues("fake", "deletions").Inc()
	return &driver.DeleteMachineResponse{LastKnownState: "deleted"}, nil
}

func (c *cloud) ListMachines(context.Context, *driver.ListMachinesRequest) (*driver.ListMachinesResponse, error) {
	list := map[string]string{}
	for name := range c.vms.Range {
		list[idPrefix+name.(string)] = name.(string)
	}
	return &driver.ListMachinesResponse{MachineList: list}, nil
}

func (c *cloud) GetVolumeIDs(_ context.Context, r *driver.GetVolumeIDsRequest) (*driver.GetVolumeIDsResponse, error) {
	var ids []string
	for _, spec := range r.PVSpecs {
		if spec.CSI != nil {
			ids = append(ids, spec.CSI.VolumeHandle)
		}
	}
	return &driver.GetVolumeIDsResponse{VolumeIDs: ids}, nil
}
