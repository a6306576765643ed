package bridge

import (
	"context"
	"reflect"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	corev1 "k8s.io/api/core/v1"
)

// request has the members of every call's body.
type request struct {
	Machine      *v1alpha1.Machine              `json:"machine"`
	MachineClass *v1alpha1.MachineClass         `json:"machineClass"`
	Secret       *corev1.Secret                 `json:"secret"`
	PVSpecs      []*corev1.PersistentVolumeSpec `json:"pvSpecs"`
}

// reply has the members of every answer. A failure keeps what the driver returned with its error.
type reply struct {
	Code           string               `json:"code,omitempty"`
	Message        string               `json:"message,omitempty"`
	ProviderID     string               `json:"providerID,omitempty"`
	NodeName       string               `json:"nodeName,omitempty"`
	LastKnownState string               `json:"lastKnownState,omitempty"`
	Addresses      []corev1.NodeAddress `json:"addresses,omitempty"`
	MachineList    map[string]string    `json:"machineList,omitempty"`
	VolumeIDs      []string             `json:"volumeIDs,omitempty"`
}

type call struct {
	needsMachine, needsClass bool
	invoke                   func(context.Context, driver.Driver, request) (reply, error)
}

var calls = map[string]call{
	"CreateMachine":    {true, true, createMachine},
	"GetMachineStatus": {true, true, getMachineStatus},
	"DeleteMachine":    {true, true, deleteMachine},
	"ListMachines":     {false, true, listMachines},
	"GetVolumeIDs":     {false, false, getVolumeIDs},
}

func createMachine(ctx context.Context, d driver.Driver, r request) (reply, error) {
	got, err := d.CreateMachine(ctx, &driver.CreateMachineRequest{Machine: r.Machine, MachineClass: r.MachineClass, Secret: r.Secret})
	vm := orZero(got)
	return reply{ProviderID: vm.ProviderID, NodeName: vm.NodeName, Addresses: addressesOf(vm), LastKnownState: vm.LastKnownState}, err
}

func getMachineStatus(ctx context.Context, d driver.Driver, r request) (reply, error) {
	got, err := d.GetMachineStatus(ctx, &driver.GetMachineStatusRequest{Machine: r.Machine, MachineClass: r.MachineClass, Secret: r.Secret})
	vm := orZero(got)
	return reply{ProviderID: vm.ProviderID, NodeName: vm.NodeName, Addresses: addressesOf(vm)}, err
}

func deleteMachine(ctx context.Context, d driver.Driver, r request) (reply, error) {
	got, err := d.DeleteMachine(ctx, &driver.DeleteMachineRequest{Machine: r.Machine, MachineClass: r.MachineClass, Secret: r.Secret})
	return reply{LastKnownState: orZero(got).LastKnownState}, err
}

func listMachines(ctx context.Context, d driver.Driver, r request) (reply, error) {
	got, err := d.ListMachines(ctx, &driver.ListMachinesRequest{MachineClass: r.MachineClass, Secret: r.Secret})
	return reply{MachineList: orZero(got).MachineList}, err
}

func getVolumeIDs(ctx context.Context, d driver.Driver, r request) (reply, error) {
	got, err := d.GetVolumeIDs(ctx, &driver.GetVolumeIDsRequest{PVSpecs: r.PVSpecs})
	return reply{VolumeIDs: orZero(got).VolumeIDs}, err
}

// addressesOf reads a field that older versions of Gardener's library lack in their responses.
func addressesOf(response any) (addresses []corev1.NodeAddress) {
	if field := reflect.ValueOf(response).FieldByName("Addresses"); field.IsValid() {
		addresses, _ = field.Interface().([]corev1.NodeAddress)
	}
	return addresses
}

func orZero[T any](pointer *T) (value T) {
	if pointer != nil {
		value = *pointer
	}
	return value
}
