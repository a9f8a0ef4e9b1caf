package dtype

import (
	"math"
	"strings"
	"testing"
	"unsafe"
)

func goType[T Element](t *testing.T, want Type) {
	t.Helper()
	var zero T
	if got := Of[T](); got != want || got.Size() != int(unsafe.Sizeof(zero)) {
		t.Errorf("Of[%T] = %v of %d bytes, want %v", zero, got, got.Size(), want)
	}
}

func TestEveryGoTypeHasItsType(t *testing.T) {
	goType[int8](t, Int8)
	goType[uint8](t, Uint8)
	goType[int32](t, Int32)
	goType[uint32](t, Uint32)
	goType[int64](t, Int64)
	goType[uint64](t, Uint64)
	goType[F16](t, Float16)
	goType[BF16](t, BFloat16)
	goType[float32](t, Float32)
	goType[float64](t, Float64)
	goType[F8E4M3](t, Float8E4M3)
	goType[F8E5M2](t, Float8E5M2)
}

func TestParse(t *testing.T) {
	for _, want := range All() {
		if got, err := Parse(strings.ToUpper(want.String())); got != want || err != nil {
			t.Errorf("Parse(%v) = %v, %v", want, got, err)
		}
	}
	if got, _ := Parse("half"); got != Float16 {
		t.Errorf("half is %v", got)
	}
	for _, bad := range []string{"", "int16"} {
		if _, err := Parse(bad); err == nil || !strings.Contains(err.Error(), "float32") {
			t.Errorf("Parse(%q): %v, want an error that lists the types", bad, err)
		}
	}
}

func TestKnownNarrowValues(t *testing.T) {
	for _, c := range []struct {
		f    format
		x    float64
		bits uint32
	}{
		{half, 1, 0x3c00}, {half, -2, 0xc000}, {half, 65504, 0x7bff}, {half, 0x1p-24, 1}, {half, math.Inf(1), 0x7c00},
		{brain, 1, 0x3f80}, {brain, 0x1p-133, 1}, {e4m3, 448, 0x7e}, {e4m3, 0x1p-9, 1}, {e5m2, 57344, 0x7b},
	} {
		if bits, x := c.f.encode(c.x), c.f.decode(c.bits); bits != c.bits || float64(x) != c.x {
			t.Errorf("%+v: %g encodes as %#x, and %#x decodes as %g", c.f, c.x, bits, c.bits, x)
		}
	}
}

func TestNarrowFloatsRoundToNearestEven(t *testing.T) {
	for _, f := range []format{half, brain, e4m3, e5m2} {
		for bits := range f.overflow - 1 {
			low, high := float64(f.decode(bits)), float64(f.decode(bits+1))
			tie := (low + high) / 2
			got := [...]uint32{f.encode(low), f.encode(math.Nextafter(tie, 0)), f.encode(tie), f.encode(math.Nextafter(tie, high))}
			if want := [...]uint32{bits, bits, bits + bits&1, bits + 1}; got != want {
				t.Fatalf("%+v between %g and %g: got %x, want %x", f, low, high, got, want)
			}
		}
		if x := f.decode(f.encode(math.NaN())); !math.IsNaN(float64(x)) {
			t.Errorf("%+v turns NaN into %g", f, x)
		}
		if bits := f.encode(1e300); bits != f.overflow {
			t.Errorf("%+v turns 1e300 into %#x", f, bits)
		}
	}
}
