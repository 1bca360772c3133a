//! What is known of something that has to be read from a peer.

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Reading<T> {
    /// The first attempt has not ended yet.
    #[default]
    Loading,
    /// The text names the peer, the cause and the way out.
    Failed(String),
    Known(T),
}
