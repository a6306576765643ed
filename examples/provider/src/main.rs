use machine_controller_files::Files;

/// Runs Machines as files.
#[derive(clap::Parser)]
#[command(version)]
struct Flags {
    /// The folder of this cluster's VMs. Any other file in it is deleted as an orphan
    #[arg(long)]
    folder: std::path::PathBuf,
}

fn main() -> std::process::ExitCode {
    mcm_k8s::run_machine_controller(|Flags { folder }, metrics| async move {
        tokio::fs::create_dir_all(&folder).await?;
        prometheus::register_int_gauge!("files_layout_version", "How VMs are stored.")?.set(1);
        Ok(Files { folder, metrics })
    })
}
