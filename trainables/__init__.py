"""The trainers. They need only torch, torchvision and pyarrow; `tune` alone imports Ray."""
