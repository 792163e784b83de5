package storage

// Devices hears what happens to a volume's file, for hosts that have it open as a device.
type Devices interface {
	// Flush comes before the file is copied.
	Flush(file string) error
	// Resize comes after it has grown.
	Resize(file string) error
	// Release comes before it is removed.
	Release(file string) error
}

func (d *Driver) tell(event func(Devices, string) error, handle string) error {
	if d.Devices == nil {
		return nil
	}
	return event(d.Devices, d.Path(handle))
}

func (d *Driver) copy(from, to string) error {
	if err := d.tell(Devices.Flush, from); err != nil {
		return err
	}
	return copySparse(d.Path(from), d.Path(to))
}
