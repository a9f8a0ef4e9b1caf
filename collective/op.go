package collective

import (
	"fmt"
	"strings"

	"github.com/muster-gpu/muster/collective/internal/reduce"
)

// Op is a reduction.
type Op uint8

// The reductions. Integer sums and products wrap around, and an integer average is rounded toward zero.
const (
	Sum  = Op(reduce.Sum)
	Prod = Op(reduce.Prod)
	Min  = Op(reduce.Min)
	Max  = Op(reduce.Max)
	Avg  = Op(reduce.Avg)
)

const inRankOrder Op = 1 << 7

// InRankOrder returns op with its order fixed: from rank 0 upward, in one pass. The bits of a
// result then depend neither on the size of the buffer nor on where the ranks run.
func (op Op) InRankOrder() Op { return op | inRankOrder }

// ParseOp returns the Op named sum, prod, min, max or avg, in any case.
func ParseOp(name string) (Op, error) {
	for op := Sum; op <= Avg; op++ {
		if strings.EqualFold(name, op.String()) {
			return op, nil
		}
	}
	return 0, fmt.Errorf("unknown reduction %q; use sum, prod, min, max or avg", name)
}

func (op Op) String() string { return reduce.Op(op &^ inRankOrder).String() }
