//! One test's own region in moto.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use aws_sdk_ec2::config::{self, BehaviorVersion, Credentials};
use aws_sdk_ec2::types::{Filter, Instance, ResourceType, Tag, TagSpecification};
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use serde_json::{Value, json};

pub(crate) struct Region {
    pub url: String,
    pub name: &'static str,
    pub ec2: aws_sdk_ec2::Client,
    image: String,
    subnet: String,
    group: String,
}

impl Region {
    /// Makes what a class refers to. No two tests may use the same `name`.
    pub(crate) async fn prepare(name: &'static str) -> Result<Self> {
        let url = moto_url()?;
        let http =
            aws_smithy_http_client::Builder::new().tls_provider(Provider::Rustls(CryptoMode::Ring));
        let config = config::Builder::new()
            .behavior_version(BehaviorVersion::latest())
            .http_client(http.build_https())
            .endpoint_url(&url)
            .region(config::Region::new(name))
            .credentials_provider(Credentials::new("test", "test", None, None, "test"));
        let ec2 = aws_sdk_ec2::Client::from_conf(config.build());

        let image = ec2.register_image().name("nodes").send().await?.image_id;
        let vpc = ec2.create_vpc().cidr_block("10.0.0.0/16").send().await?.vpc;
        let vpc = vpc.and_then(|vpc| vpc.vpc_id).context("no VPC")?;
        let subnet = ec2.create_subnet().vpc_id(&vpc).cidr_block("10.0.0.0/20").send().await?;
        let subnet = subnet.subnet.and_then(|subnet| subnet.subnet_id).context("no subnet")?;
        let group = ec2.create_security_group().vpc_id(vpc).group_name("nodes").description("-");
        let group = group.send().await?.group_id.context("no security group")?;
        let profile = format!("Action=CreateInstanceProfile&InstanceProfileName={subnet}");
        let signature = "AWS4-HMAC-SHA256 Credential=test/20260101/us-east-1/iam/aws4_request";
        let (status, reply) = post(&url, signature, profile).await?;
        ensure!(status == 200, "moto makes no instance profile: {reply}");
        Ok(Self { url, name, ec2, image: image.context("no image")?, subnet, group })
    }

    /// The class in `file`, with this region's IDs and no other change.
    pub(crate) fn class_from(&self, file: &Path) -> Result<Value> {
        let mut class = read_yaml(file)?;
        let spec = &mut class["providerSpec"];
        spec["region"] = json!(self.name);
        spec["ami"] = json!(self.image);
        spec["iam"]["name"] = json!(self.subnet);
        spec["networkInterfaces"][0]["subnetID"] = json!(self.subnet);
        spec["networkInterfaces"][0]["securityGroupIDs"] = json!([self.group]);
        Ok(class)
    }

    /// Launches an instance behind the controller's back.
    pub(crate) async fn launch(&self, tags: &[(&str, &str)]) -> Result<String> {
        let tags = tags.iter().map(|(key, value)| Tag::builder().key(*key).value(*value).build());
        let tags = TagSpecification::builder().set_tags(Some(tags.collect()));
        let request = self.ec2.run_instances().min_count(1).max_count(1).image_id(&self.image);
        let request =
            request.tag_specifications(tags.resource_type(ResourceType::Instance).build());
        let reply = request.subnet_id(&self.subnet).send().await?;
        reply.instances().first().and_then(|it| it.instance_id.clone()).context("no instance")
    }

    /// Every instance that was ever launched from this test's image.
    pub(crate) async fn instances(&self) -> Result<Vec<Instance>> {
        let ours = Filter::builder().name("image-id").values(&self.image).build();
        let reply = self.ec2.describe_instances().filters(ours).send().await?;
        Ok(reply.reservations().iter().flat_map(|it| it.instances().to_vec()).collect())
    }

    /// The sorted IDs of those that run.
    pub(crate) async fn running(&self) -> Result<Vec<String>> {
        let runs = |it: &Instance| {
            it.state().and_then(|state| state.name()).is_some_and(|name| name.as_str() == "running")
        };
        let running = self.instances().await?.into_iter().filter(runs);
        let mut ids: Vec<_> = running.filter_map(|instance| instance.instance_id).collect();
        ids.sort();
        Ok(ids)
    }
}

fn moto_url() -> Result<String> {
    let url = std::env::var("MCM_MOTO_URL")
        .context("MCM_MOTO_URL is not set; `cargo xtask test --all` starts moto and sets it")?;
    let address = url.strip_prefix("http://").and_then(|it| it.parse::<SocketAddr>().ok());
    ensure!(address.is_some_and(|it| it.ip().is_loopback()), "{url} is not on loopback");
    Ok(url)
}

pub(crate) fn example(file: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy/examples/aws").join(file)
}

pub(crate) fn read_yaml(file: &Path) -> Result<Value> {
    let text = std::fs::read_to_string(file).with_context(|| file.display().to_string())?;
    Ok(serde_saphyr::from_str(&text)?)
}

/// Sends a form. moto takes service and region from `authorization`, and checks no signature.
pub(crate) async fn post(url: &str, authorization: &str, form: String) -> Result<(u16, String)> {
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
    let request = (config.build().new_agent().post(url))
        .header("authorization", authorization)
        .content_type("application/x-www-form-urlencoded");
    let exchange = move || {
        let mut reply = request.send(form)?;
        Ok((reply.status().as_u16(), reply.body_mut().read_to_string()?))
    };
    tokio::task::spawn_blocking(exchange).await?
}
