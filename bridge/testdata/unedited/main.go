// Command unedited is shaped like Gardener's providers, and knows nothing of the bridge: it reads
// a flag of its own and ends in app.Run. It does without Gardener's options, which take minutes
// to compile.
//
// The directive gives it the behaviour that an old go line in go.mod selects.
//
//go:debug httpmuxgo121=1
package main

import (
	"flag"
	"log"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/app"

	"machine-controller-manager/bridge/internal/fake"
)

func main() {
	region := flag.String("fake-region", "", "where the VMs are")
	flag.Parse()
	if *region == "" {
		log.Fatal("--fake-region is missing")
	}
	if err := app.Run(nil, fake.NewDriver()); err != nil {
		log.Fatal(err)
	}
}
