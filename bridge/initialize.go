package bridge

import (
	"context"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
)

// Older versions of Gardener's library have no InitializeMachine. A build for one of them leaves
// this file out, and the call is then Unimplemented.
func init() {
	calls["InitializeMachine"] = call{true, true, initializeMachine}
}

func initializeMachine(ctx context.Context, d driver.Driver, r request) (reply, error) {
	got, err := d.InitializeMachine(ctx, &driver.InitializeMachineRequest{Machine: r.Machine, MachineClass: r.MachineClass, Secret: r.Secret})
	vm := orZero(got)
	return reply{ProviderID: vm.ProviderID, NodeName: vm.NodeName, Addresses: addressesOf(vm)}, err
}
