// Package record holds what a rank says of itself: to peers when a call fails, to the status
// command, and to the Go, C and Python APIs.
package record

// Rank is one rank's view of one group.
type Rank struct {
	Job   string `json:"job"`   // It is the same for every group that descends from one init.
	Group string `json:"group"` // It is the same on all members.
	Rank  int    `json:"rank"`
	Size  int    `json:"size"`
	PID   int    `json:"pid"`
	// Error is the failure that ended the group, if any.
	Error string `json:"error,omitempty"`
	// Lost lists the ranks that are known to have died.
	Lost []int `json:"lost,omitempty"`
	// Operations and Bytes count the calls that finished and the bytes of their larger buffer.
	Operations uint64 `json:"operations"`
	Bytes      uint64 `json:"bytes"`
	// Links counts the peers that this rank has a link to, by the kind of link, such as "shm" or "tcp".
	Links map[string]int `json:"links"`
	// VCIs lists those that have been used.
	VCIs []VCI `json:"vcis"`
	// Transfers lists the oldest unfinished sends and receives.
	Transfers []Transfer `json:"transfers"`
}

// VCI is the state of one queue of collectives. Sequence numbers start at 1.
type VCI struct {
	Index    int    `json:"index"`
	Issued   uint64 `json:"issued"`
	Finished uint64 `json:"finished"`
	// Paths counts the finished calls by the path that they took, such as "express" or "direct".
	Paths map[string]uint64 `json:"paths"`
	// Current is the oldest unfinished call in words, or empty.
	Current string `json:"current,omitempty"`
	// Seconds is how long Current has made no progress.
	Seconds float64 `json:"seconds,omitempty"`
	// WaitingFor lists the ranks whose tiles or room Current needs next, where that is known.
	WaitingFor []int `json:"waiting_for,omitempty"`
	// Last lists the latest calls issued, oldest first.
	Last []Call `json:"last"`
}

// Call is one collective that a rank issued.
type Call struct {
	Seq  uint64 `json:"seq"`
	Text string `json:"text"`
	// Chain is a hash of this call and all before it, equal on ranks that agree.
	Chain uint64 `json:"chain,string"`
}

// Transfer is an unfinished send or receive.
type Transfer struct {
	Text    string  `json:"text"`
	Peer    int     `json:"peer"` // -1 for a receive from any rank
	Send    bool    `json:"send"`
	Seconds float64 `json:"seconds"`
}
