//go:build !cgo

package pmi

import "errors"

// AskPMIx fails, since libpmix cannot be loaded without cgo.
func AskPMIx() (Place, error) {
	return Place{}, errors.New("this program was built with CGO_ENABLED=0, so it cannot load libpmix")
}
