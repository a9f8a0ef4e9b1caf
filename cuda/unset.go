package cuda

import "errors"

// A nil or zero handle is most often what a failed call returned, so its error says where a real one comes from.
var (
	errNoDevice   = errors.New("the device is nil or zero; get one from Open")
	errNoStream   = errors.New("the stream is nil or zero; get one from Device.Stream")
	errNoEvent    = errors.New("the event is nil or zero; get one from Stream.Record")
	errNoGraph    = errors.New("the graph is nil or zero; get one from Device.Capture")
	errNoModule   = errors.New("the module is nil or zero; get one from Device.Compile or Device.Load")
	errNoKernel   = errors.New("the kernel is nil or zero; get one from Module.Kernel")
	errNoFunction = errors.New("the function is nil")
	errZeroArray  = errors.New("the buffer was never allocated")
)

func (d *Device) unset() bool { return d == nil || d.core == nil }
func (s *Stream) unset() bool { return s == nil || s.device == nil }
func (e *Event) unset() bool  { return e == nil || e.device == nil }
func (g *Graph) unset() bool  { return g == nil || g.device == nil }
func (m *Module) unset() bool { return m == nil || m.owner == nil }
func (k *Kernel) unset() bool { return k == nil || k.function == nil }
