//! Links that do something when they are followed with a login: they end it, or act on the site.

use percent_encoding::percent_decode_str;

use crate::normalize::Parts;

/// What tells an action from other metadata, and its format's version.
const TAG: &[u8] = b"\xffaction 1";
/// More words than this are a sentence or a title that only mentions logging out.
const MAX_WORDS_IN_URL: usize = 4;
const MAX_WORDS_IN_LABEL: usize = 6;

/// In lower case, and without the spaces between their words.
#[rustfmt::skip]
const LOG_OUT: &[&str] = &[
    "logout", "logoff", "signout", "signoff", "logmeout", "signmeout", "endsession", "destroysession", "sessiondestroy",
    "abmelden", "ausloggen", "uitloggen", "afmelden", "loggaut", "loggut", "logud", "kirjauduulos",
    "déconnexion", "deconnexion", "déconnecter", "deconnecter", "cerrarsesión", "cerrarsesion", "desconectar",
    "terminarsessão", "terminarsessao", "encerrarsessão", "disconnetti", "disconnettiti", "deconectare",
    "wyloguj", "odhlásit", "odhlasit", "odhlásiť", "odjava", "kijelentkezés", "kijelentkezes", "çıkışyap", "oturumukapat",
    "αποσύνδεση", "выйтиизаккаунта", "выйтиизсистемы", "đăngxuất", "ออกจากระบบ", "تسجيلالخروج", "התנתק", "התנתקות",
    "退出登录", "退出登錄", "注销", "登出", "ログアウト", "サインアウト", "로그아웃",
];
/// These also mean "leave" or "exit", so they count only where they stand alone.
const LOG_OUT_ALONE: &[&str] =
    &["salir", "sair", "esci", "çıkış", "cikis", "keluar", "выйти", "выход", "вийти", "вихід", "изход", "خروج", "退出"];

/// The numbers are a stored format.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Action {
    LogOut = 0,
    /// It has `data-method` or the like, by which a script sends it as a form.
    Method = 1,
    Nofollow = 2,
}

impl Action {
    /// Why a link with this action is left out, as a sentence about its URL.
    pub fn rule(self) -> String {
        let cause = match self {
            Self::LogOut => "it looks like a log-out link",
            Self::Method => "its link has data-method or the like, so it may act on the site",
            Self::Nofollow => "its link has rel=nofollow, so it may act on the site",
        };
        format!("{cause}, and its host has a login; a run with --follow-actions fetches it")
    }

    /// A pending URL carries its link's action as its metadata.
    pub fn to_metadata(self) -> Vec<u8> {
        [TAG, &[self as u8]].concat()
    }

    /// The action of the pending `url` that has this `metadata`.
    pub fn of(url: &str, metadata: &[u8]) -> Option<Self> {
        let mut pieces = Parts::of(url).target.split(['/', '?', '&', ';', '=']);
        if pieces.any(|piece| {
            names_log_out(&percent_decode_str(without_extension(piece)).decode_utf8_lossy(), MAX_WORDS_IN_URL)
        }) {
            return Some(Self::LogOut);
        }
        [Self::LogOut, Self::Method, Self::Nofollow].into_iter().find(|action| action.to_metadata() == metadata)
    }
}

fn without_extension(piece: &str) -> &str {
    let is_script = |extension: &str| ["php", "asp", "aspx", "jsp", "cgi", "do", "html"].contains(&extension);
    piece.rsplit_once('.').filter(|(_, extension)| is_script(extension)).map_or(piece, |(name, _)| name)
}

/// Whether a link with this `label` logs out.
pub(crate) fn is_log_out_label(label: &str) -> bool {
    names_log_out(label, MAX_WORDS_IN_LABEL)
}

/// The words of `text` in lower case. A capital after a small letter begins a word, as in `UserLogout`.
fn words(text: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_small_letter = false;
    for letter in text.chars() {
        if follows_small_letter && letter.is_uppercase() {
            spaced.push(' ');
        }
        follows_small_letter = letter.is_lowercase();
        spaced.extend(letter.to_lowercase());
    }
    spaced.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty()).map(String::from).collect()
}

fn names_log_out(text: &str, max_words: usize) -> bool {
    let words = words(text);
    if words.len() > max_words {
        return false;
    }
    let mut phrases = (1..=3).flat_map(|length| words.windows(length)).map(<[String]>::concat);
    phrases.any(|phrase| LOG_OUT.contains(&phrase.as_str()))
        || words.iter().any(|word| word.ends_with("logout"))
        || matches!(&words[..], [only] if LOG_OUT_ALONE.contains(&only.as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn log_out_is_told_by_its_url() {
        let logs_out = |path: &str| Action::of(&format!("http://a.test{path}"), &[]) == Some(Action::LogOut);
        for path in [
            "/logout",
            "/users/sign_out",
            "/wp-login.php?action=logout&_wpnonce=1",
            "/index.php?title=Special:UserLogout",
            "/Account/LogOff",
            "/j_spring_security_logout",
            "/dologout.action",
            "/?logout",
            "/konto/abmelden/",
            "/d%C3%A9connexion",
            "/cerrar-sesion",
            "/sair.php",
        ] {
            assert!(logs_out(path), "{path}");
        }
        for path in
            ["/login", "/catalog-outdoor", "/blog/out", "/design-outline", "/why-we-log-out-at-night", "/como-sair"]
        {
            assert!(!logs_out(path), "{path}");
        }
    }

    #[test]
    fn log_out_is_told_by_its_label() {
        for label in [
            "Log out",
            "SIGN OUT (ann)",
            "Se déconnecter",
            "Wyloguj się",
            "Выйти",
            "ログアウト",
            "退出登录",
            "ออกจากระบบ",
        ] {
            assert!(is_log_out_label(label), "{label}");
        }
        for label in ["Log in", "Catalog out now", "Salir a caminar", "How to log out of every device that you own"] {
            assert!(!is_log_out_label(label), "{label}");
        }
    }
}
