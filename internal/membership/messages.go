package membership

// Request asks a peer for its messages. Each rank follows every other over a connection of its own.
type Request struct {
	// Rounds counts the rounds that the sender has concluded with the peer among the candidates.
	Rounds int
}

// Message goes from a rank to one that follows it.
type Message struct {
	// Accepted is set in the first message, which says that both ranks are in the same round.
	Accepted bool      `json:",omitempty"`
	Reports  []*Report `json:",omitempty"`
	Outcome  *Outcome  `json:",omitempty"`
}

// Report is what one rank knows at first hand. It is first sent when the rank has reached or given
// up on every other. Down only grows within a round, and a Report that was sent never changes.
type Report struct {
	Rank int
	// Round counts the rounds that the rank has entered, and Version its reports in this one.
	Round, Version uint64
	// Down holds the ranks that this one has no connection to.
	Down Set
	// Suspects holds the ranks that it was cut off from before the round. They may pass on its
	// messages, but do not share a group with it.
	Suspects Set
	Least    int
	// Attempt rises when a group could not be made.
	Attempt int
	// Vote is a hash of the proposal that the rank supports and of who takes part, or 0.
	Vote uint64
}

// Proposal is a group to be made.
type Proposal struct {
	Members Set
	// Name differs from that of every other proposal of the same ranks.
	Name uint64
}

// Outcome ends a round: some member has made the group, or it would have been too small.
type Outcome struct {
	Proposal
	// Least is set if the group was not made, because it has fewer members than this.
	Least int
	// Excluded holds the ranks that the callers themselves left out.
	Excluded Set
}

// Driver does a Machine's I/O. No method may block, or call the Machine before it returns.
type Driver interface {
	// Follow connects to a peer, and asks for its messages. They go to Receive, in
	// order, and a failure or the end of the connection goes to Lost.
	Follow(peer int, request Request)
	// Unfollow closes that connection. Nothing more is reported of it.
	Unfollow(peer int)
	// Send sends a message to a peer that follows this rank.
	Send(peer int, message Message)
	// Dismiss closes the connection of a peer that follows this rank, after what was sent on it.
	Dismiss(peer int)
	// Form begins to make a group, which ends in Formed or NotFormed. It succeeds only once all members
	// have begun.
	Form(proposal Proposal)
	// Abandon ends Form, of which nothing more is reported. The group fails on any member that has it.
	Abandon()
	// Finish ends what Begin began, unless Pause has. cutFrom holds the members that this rank is known not to reach.
	Finish(outcome *Outcome, cutFrom Set)
}
