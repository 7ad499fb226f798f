package doctor

import (
	"slices"
	"strings"

	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/link/ofi/libfabric"
)

// fabrics describes libfabric, and gives the providers that a job can use, the preferred one first.
// Having none is a failure only if the transport needs one.
func fabrics(transport config.Transport) (s Section, providers []string) {
	s.Title = "libfabric"
	library, err := libfabric.Load(2)
	if err != nil && transport.UsesLibfabric() {
		s.fail("no libfabric", err.Error())
		return s, nil
	} else if err != nil {
		s.add("no libfabric", "%v", err)
		return s, nil
	}
	s.add("libfabric version", "%s", library.Version)
	devices := map[string][]string{}
	for _, d := range library.Devices {
		// What follows the semicolon is a layer that libfabric adds by itself.
		provider, _, _ := strings.Cut(d.Provider, ";")
		if devices[provider] == nil {
			providers = append(providers, provider)
		}
		if !slices.Contains(devices[provider], d.Name) {
			devices[provider] = append(devices[provider], d.Name)
		}
	}
	for _, provider := range providers {
		s.add("provider "+provider, "on %s", list(devices[provider]))
	}
	return s, providers
}
