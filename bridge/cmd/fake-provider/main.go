// Command fake-provider serves a driver whose VMs exist only in memory.
package main

import (
	"machine-controller-manager/bridge"
	"machine-controller-manager/bridge/internal/fake"
)

func main() {
	bridge.Main(fake.NewDriver())
}
