package driver

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/capi-berth/berth/internal/keyed"
)

// Locks serialises calls by key, such as a volume. The zero value is ready.
type Locks struct{ keys keyed.Locks }

// Lock waits for the key. If the context ends first it returns Aborted, CSI's code for an operation in progress.
func (l *Locks) Lock(ctx context.Context, key string) (unlock func(), err error) {
	if unlock, err = l.keys.Lock(ctx, key); err != nil {
		return nil, status.Error(codes.Aborted, err.Error())
	}
	return unlock, nil
}
