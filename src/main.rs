//! The `backdrive` command.

fn main() -> std::process::ExitCode {
    // Mesa asks Wayland which GPU drives the screen, and Wayland prints an error if there is no login session.
    // Given a whole path it does not look for one, and finds no server there either.
    if cfg!(target_os = "linux") && std::env::var_os("XDG_RUNTIME_DIR").is_none_or(|folder| folder.is_empty()) {
        // SAFETY: no other thread has been started.
        unsafe { std::env::set_var("WAYLAND_DISPLAY", "/dev/null") };
    }
    backdrive::cli::main()
}
