package doctor_test

import (
	"log"
	"testing"

	"github.com/capi-berth/berth/internal/testenv"
)

var server *testenv.Server

func TestMain(m *testing.M) {
	var err error
	if server, err = testenv.Start(testenv.Berth, testenv.ClusterAPI, testenv.KubeVirt); err != nil {
		log.Fatal(err)
	}
	m.Run()
	if err := server.Stop(); err != nil {
		log.Fatal(err)
	}
}
