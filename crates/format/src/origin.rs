//! What a profile says about itself: who made it and when, and how much of the heap it saw.
//!
//! profile.proto has no fields for most of this, so it travels there as `key: value` comments.

/// Who and when. Other tools' files leave most of it unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub host: Option<String>,
    pub pid: Option<u32>,
    pub parent_pid: Option<u32>,
    /// When this profile began, in nanoseconds since 1970. With host and pid, it identifies the process.
    pub started: Option<u64>,
    /// When the dump was taken, in nanoseconds since 1970.
    pub time: Option<u64>,
    /// The arguments, joined by spaces.
    pub command: Option<String>,
    pub resident_bytes: Option<u64>,
    /// The resident size is from some time before the other figures, as in the table of a process that was killed.
    pub resident_is_old: bool,
    /// What the allocator holds but has not handed out.
    pub allocator_free_bytes: Option<u64>,
}

/// How far the figures can be trusted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    /// The figures come from sampling, and are shown with a tilde.
    pub estimated: bool,
    /// Allocations were left out on purpose: sampling was off for a time, or the scope was `explicit`.
    pub partial: bool,
    /// Samples that could not be recorded, and are missing from the figures.
    pub dropped_samples: u64,
    /// Why the program's allocator was not followed. The figures then say nothing of its heap.
    pub unfollowed: Option<String>,
    /// Anything else that a reader should be told, a sentence each.
    pub notes: Vec<String>,
    /// One for each pattern of a leak check's suppressions.
    pub suppressed: Vec<Suppressed>,
}

/// The loss that one pattern hid.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Suppressed {
    pub pattern: String,
    pub bytes: i64,
    pub objects: i64,
}

impl Suppressed {
    pub fn nothing(pattern: &str) -> Self {
        Self { pattern: pattern.into(), bytes: 0, objects: 0 }
    }

    fn comment(&self) -> String {
        format!("suppressed: {} {} {}", self.bytes, self.objects, self.pattern)
    }

    fn parse(text: &str) -> Option<Self> {
        let mut fields = text.splitn(3, ' ');
        let (bytes, objects) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        Some(Self { pattern: fields.next()?.into(), bytes, objects })
    }
}

impl Origin {
    pub fn comments(&self) -> Vec<String> {
        fn line(key: &str, value: &Option<impl std::fmt::Display>) -> Option<String> {
            value.as_ref().map(|value| format!("{key}: {value}"))
        }
        let lines = [
            line("host", &self.host),
            line("pid", &self.pid),
            line("parent_pid", &self.parent_pid),
            line("started_nanos", &self.started),
            line("command", &self.command),
            line("resident_bytes", &self.resident_bytes),
            line("resident_is_old", &self.resident_is_old.then_some(true)),
            line("allocator_free_bytes", &self.allocator_free_bytes),
        ];
        lines.into_iter().flatten().collect()
    }

    /// Takes in one of the lines of [`Self::comments`], and ignores any other.
    pub fn read_comment(&mut self, comment: &str) {
        match comment.split_once(": ") {
            Some(("host", value)) => self.host = Some(value.into()),
            Some(("pid", value)) => self.pid = value.parse().ok(),
            Some(("parent_pid", value)) => self.parent_pid = value.parse().ok(),
            Some(("started_nanos", value)) => self.started = value.parse().ok(),
            Some(("command", value)) => self.command = Some(value.into()),
            Some(("resident_bytes", value)) => self.resident_bytes = value.parse().ok(),
            Some(("resident_is_old", value)) => self.resident_is_old = value == "true",
            Some(("allocator_free_bytes", value)) => self.allocator_free_bytes = value.parse().ok(),
            _ => {}
        }
    }
}

impl Coverage {
    pub fn comments(&self) -> Vec<String> {
        let mut lines = Vec::new();
        lines.extend(self.estimated.then(|| "estimated: true".to_owned()));
        lines.extend(self.partial.then(|| "partial: true".to_owned()));
        lines.extend((self.dropped_samples > 0).then(|| format!("dropped_samples: {}", self.dropped_samples)));
        lines.extend(self.unfollowed.iter().map(|reason| format!("unfollowed: {reason}")));
        lines.extend(self.notes.iter().map(|note| format!("note: {note}")));
        lines.extend(self.suppressed.iter().map(Suppressed::comment));
        lines
    }

    /// Takes in one of the lines of [`Self::comments`], and ignores any other.
    pub fn read_comment(&mut self, comment: &str) {
        match comment.split_once(": ") {
            Some(("estimated", value)) => self.estimated = value == "true",
            Some(("partial", value)) => self.partial = value == "true",
            Some(("dropped_samples", value)) => self.dropped_samples = value.parse().unwrap_or(0),
            Some(("unfollowed", value)) => self.unfollowed = Some(value.into()),
            Some(("suppressed", value)) => self.suppressed.extend(Suppressed::parse(value)),
            Some(("note", value)) => self.notes.push(value.into()),
            _ => {}
        }
    }

    /// What to say of a profile that is [`Self::partial`]. The user asked for that, so it is not among the warnings.
    pub fn partial_note(&self) -> Option<String> {
        let note = "Only part of the heap was recorded: sampling was off for a time, or the scope was explicit";
        self.partial.then(|| note.into())
    }

    /// What every report must say beside the figures, a sentence each.
    pub fn warnings(&self) -> Vec<String> {
        let mut lines = Vec::new();
        lines.extend(self.unfollowed.iter().map(|reason| format!("The heap was not profiled: {reason}")));
        if self.dropped_samples > 0 {
            let samples = crate::units::counted(self.dropped_samples as i64, "sample");
            lines.push(format!("{samples} could not be recorded (dropped), so the figures are incomplete"));
        }
        lines.extend(self.notes.iter().cloned());
        lines
    }
}
