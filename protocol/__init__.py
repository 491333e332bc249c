"""What nodes and the fusion center agree on: settings, formats, messages, sockets and the emulated link."""
