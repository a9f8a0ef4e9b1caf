package main

import (
	"context"
	"math"
	"testing"

	"github.com/muster-gpu/muster/collective"
)

func TestTrainingGoesOnFromRank0sModelOnFewerRanks(t *testing.T) {
	err := collective.RunLocal(t.Context(), 2, "cpu", func(ctx context.Context, comm *collective.Comm) error {
		model := make([]float64, modelSize)
		if comm.Rank() == 0 {
			model[step] = steps - 500
		}
		err := train(ctx, comm, model, false)
		if math.Abs(model[slope]-3) > 1e-4 || math.Abs(model[intercept]-2) > 1e-4 {
			t.Errorf("rank %d got %v", comm.Rank(), model)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}
