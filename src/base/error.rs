//! The one error type: a SQLSTATE, a message, the facts and the fix.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(pub [u8; 5]);

impl Code {
    pub const SUCCESS: Self = Self(*b"00000");
    pub const WARNING: Self = Self(*b"01000");
    pub const NOT_SUPPORTED: Self = Self(*b"0A000");
    pub const BAD_ARGUMENT: Self = Self(*b"22023");
    pub const FOREIGN_KEY_VIOLATION: Self = Self(*b"23503");
    pub const CHECK_VIOLATION: Self = Self(*b"23514");
    pub const DEPENDED_ON: Self = Self(*b"2BP01");
    pub const RETRY: Self = Self(*b"40001");
    pub const DEADLOCK: Self = Self(*b"40P01");
    pub const NOT_ALLOWED: Self = Self(*b"42501");
    pub const NO_SUCH_COLUMN: Self = Self(*b"42703");
    pub const NO_SUCH_OBJECT: Self = Self(*b"42704");
    pub const DUPLICATE: Self = Self(*b"42710");
    pub const WRONG_TYPE: Self = Self(*b"42804");
    pub const WRONG_OBJECT: Self = Self(*b"42809");
    pub const NO_SUCH_TABLE: Self = Self(*b"42P01");
    pub const WRONG_STATE: Self = Self(*b"55000");
    pub const LOCKED: Self = Self(*b"55P03");
    pub const CANCELLED: Self = Self(*b"57014");
    pub const INTERNAL: Self = Self(*b"XX000");

    /// Whether the error says nothing about the rows, so that trying fewer of them would not help.
    pub fn ends_the_transaction(self) -> bool {
        self.0.starts_with(b"40") || self.0.starts_with(b"57") || self == Self::LOCKED
    }

    /// Whether a value in some row may be the cause. Those of resources, the system and corruption are not.
    pub fn is_about_data(self) -> bool {
        !self.ends_the_transaction()
            && !matches!(&self.0[..2], b"53" | b"58" | b"72")
            && !matches!(&self.0, b"XX001" | b"XX002")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub code: Code,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), detail: None, hint: None }
    }

    pub fn bad_argument(message: impl Into<String>) -> Self {
        Self::new(Code::BAD_ARGUMENT, message)
    }

    /// A message that reports no failure.
    pub fn note(message: impl Into<String>) -> Self {
        Self::new(Code::SUCCESS, message)
    }

    pub fn detail(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Hints at the candidate that `name` was probably meant to be.
    pub fn suggest<'a>(self, name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Self {
        let wanted = name.to_lowercase();
        let distances = candidates.into_iter().map(|c| (strsim::osa_distance(&wanted, &c.to_lowercase()), c));
        match distances.min() {
            Some((distance, best)) if distance <= 3 && distance <= name.len() / 2 => {
                self.hint(format!("Perhaps you meant \"{best}\"."))
            }
            _ => self,
        }
    }
}

/// "1 row", "2 rows".
pub fn rows(count: u64) -> String {
    format!("{count} row{}", if count == 1 { "" } else { "s" })
}
