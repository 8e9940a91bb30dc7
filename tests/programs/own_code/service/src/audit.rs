use tokio::sync::mpsc::UnboundedSender;

pub type Event = [u8; 8000];

/// Nobody reads the channel, so it is tokio that allocates what leaks.
pub async fn record(events: &UnboundedSender<Event>) {
    tokio::task::yield_now().await;
    events.send([1; 8000]).unwrap(); // guilty
}

#[inline(always)]
pub fn label() -> Vec<u8> {
    vec![1; 100]
}
