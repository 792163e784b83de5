package lab

// SmallGuestImage is a container disk that boots within 128Mi, and lets disks come and go. The simulator reads no image.
const SmallGuestImage = "lab.invalid/small-guest:latest"
