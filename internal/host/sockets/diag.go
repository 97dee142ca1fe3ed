package sockets

import (
	"encoding/binary"
	"errors"
	"unsafe"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// socketID is the kernel's inet_diag_sockid: ports, addresses, interface and cookie. We only hand it back.
type socketID [48]byte

// request is the kernel's inet_diag_req_v2.
type request struct {
	Family, Protocol, Extensions, _ uint8
	States                          uint32
	ID                              socketID
}

// response is the kernel's inet_diag_msg, which attributes follow.
type response struct {
	Family, State, Timer, Retransmits            uint8
	ID                                           socketID
	Expires, ReceiveQueue, SendQueue, UID, Inode uint32
}

const (
	// infoAttribute is INET_DIAG_INFO, which holds a tcp_info.
	infoAttribute = 2
	// heldStates leaves out the states in which no process holds the socket, of which a busy host has very many.
	heldStates = ^uint32(1<<unix.BPF_TCP_TIME_WAIT | 1<<unix.BPF_TCP_SYN_RECV | 1<<unix.BPF_TCP_NEW_SYN_RECV)

	ackedAt    = unsafe.Offsetof(unix.TCPInfo{}.Bytes_acked)
	receivedAt = unsafe.Offsetof(unix.TCPInfo{}.Bytes_received)
)

// reading is the kernel's word on one socket.
type reading struct {
	response
	bytes Bytes
}

// listAll returns every TCP socket of one address family in the connection's network namespace.
func listAll(conn *netlink.Conn, family uint8) ([]reading, error) {
	return ask(conn, request{Family: family}, netlink.Request|netlink.Dump)
}

// lookUp returns one socket, which costs the same however many the host has.
func lookUp(conn *netlink.Conn, family uint8, id socketID) (reading, error) {
	readings, err := ask(conn, request{Family: family, ID: id}, netlink.Request)
	if len(readings) != 1 {
		return reading{}, errors.Join(err, unix.ENOENT)
	}
	return readings[0], nil
}

func ask(conn *netlink.Conn, r request, flags netlink.HeaderFlags) ([]reading, error) {
	r.Protocol, r.Extensions, r.States = unix.IPPROTO_TCP, 1<<(infoAttribute-1), heldStates
	data, err := binary.Append(nil, binary.NativeEndian, r)
	if err != nil {
		return nil, err
	}
	messages, err := conn.Execute(netlink.Message{Header: netlink.Header{Type: unix.SOCK_DIAG_BY_FAMILY, Flags: flags}, Data: data})
	if err != nil {
		return nil, err
	}
	readings := make([]reading, len(messages))
	for i, message := range messages {
		err := readings[i].decode(message.Data)
		if err != nil {
			return nil, err
		}
	}
	return readings, nil
}

func (r *reading) decode(data []byte) error {
	size, err := binary.Decode(data, binary.NativeEndian, &r.response)
	if err != nil {
		return err
	}
	attributes, err := netlink.UnmarshalAttributes(data[size:])
	for _, a := range attributes {
		if a.Type == infoAttribute && uintptr(len(a.Data)) >= receivedAt+8 {
			r.bytes[Received] = binary.NativeEndian.Uint64(a.Data[receivedAt:])
			r.bytes[Transmitted] = binary.NativeEndian.Uint64(a.Data[ackedAt:])
		}
	}
	return err
}
