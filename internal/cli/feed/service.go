package feed

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// ServiceVariable gives the address of this host's service where it is not the default, or is "off".
const ServiceVariable = "GPUPROC_SERVICE"

// DefaultService is where the packaged service serves its metrics.
const DefaultService = "localhost:9464"

// Service returns a feed of the collector that runs on this host with more rights than its users.
// It is nil if that is switched off, and for root unless the variable names an address.
func Service(metrics []*schema.Metric, interval time.Duration) (*Endpoint, error) {
	address := os.Getenv(ServiceVariable)
	if address == "off" || (address == "" && os.Geteuid() == 0) {
		return nil, nil //nolint:nilnil // no service is wanted
	}
	server, err := NewServer(cmp.Or(address, DefaultService), "")
	if err != nil {
		return nil, fmt.Errorf("%s is no address; use one such as %s, or off", ServiceVariable, DefaultService)
	}
	// Any user may be listening there, and must not send us elsewhere.
	server.Client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	server.Client.Timeout = 5 * time.Second
	return &Endpoint{Server: server, Metrics: metrics, Interval: interval}, nil
}
